"""`surefoot sweep`: many ordinary runs, each in a process of its own, and a comparison of their scores."""

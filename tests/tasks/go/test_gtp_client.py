import pytest

from surefoot.tasks.go.gtp_client import split_command


@pytest.mark.parametrize(
    ("command", "windows", "words"),
    [
        (r'"C:\Go Engines\k.exe" -model "D:\a b\n.gz"', True, [r"C:\Go Engines\k.exe", "-model", r"D:\a b\n.gz"]),
        (r"""C:\O'Neil\k.exe --config="a b" #1""", True, [r"C:\O'Neil\k.exe", "--config=a b", "#1"]),
        (r"k -model 'a b' c\ d", False, ["k", "-model", "a b", "c d"]),
    ],
)
def test_a_commands_words_lose_their_quotes(command, windows, words):
    assert split_command(command, windows=windows) == words

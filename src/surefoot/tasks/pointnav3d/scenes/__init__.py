"""From a mesh file, or from triangles, to what the camera draws and what the agent walks on."""

"""The episode forest, its file format and chat rendering."""

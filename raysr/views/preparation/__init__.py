"""What `raysr data prepare` shows: its closing lines, its table of files and its page."""

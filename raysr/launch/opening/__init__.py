"""Opening a run folder, and holding the file, the images and the code against those that it began with."""

"""Using a saved model: loading, scoring, upscaling and exporting."""

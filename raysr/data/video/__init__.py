"""Reading videos and animations, frame by frame. Only `formats` can be imported without PyAV."""

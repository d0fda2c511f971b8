def worst_pixel(output, target):
    return (output - target).abs().max()

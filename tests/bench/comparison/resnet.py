"""The shapes of ResNet-50's parameters."""

STAGES = [(64, 3), (128, 4), (256, 6), (512, 3)]  # The width and the number of bottleneck blocks.
EXPANSION = 4
CLASSES = 1000


def normalized_convolution(inputs, outputs, kernel):
    return [(outputs, inputs, kernel, kernel), (outputs,), (outputs,)]


def resnet50_shapes():
    channels = 64
    shapes = normalized_convolution(3, channels, 7)
    for width, blocks in STAGES:
        for block in range(blocks):
            shapes += normalized_convolution(channels, width, 1)
            shapes += normalized_convolution(width, width, 3)
            shapes += normalized_convolution(width, EXPANSION * width, 1)
            if block == 0:  # The shortcut changes the number of channels.
                shapes += normalized_convolution(channels, EXPANSION * width, 1)
            channels = EXPANSION * width
    return [*shapes, (CLASSES, channels), (CLASSES,)]

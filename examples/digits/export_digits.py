"""Prints scikit-learn's handwritten digits, one a line: the label, then 64 pixels from 0 to 16.

They are the test set of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak
(1998), from the UCI Machine Learning Repository.
"""

from sklearn.datasets import load_digits  # type: ignore[import-untyped]

images, labels = load_digits(return_X_y=True)
for image, label in zip(images, labels, strict=True):
    print(label, *image.astype(int))

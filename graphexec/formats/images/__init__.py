"""Image files, decoded to the pixels that TensorFlow gives.

Libraries do the entropy decoding. Containers and colour conversions are read here, since Pillow's own drop
the low bytes of 16-bit colour, and composite and round in other ways than TensorFlow does.
"""

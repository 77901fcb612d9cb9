"""What a pretrained model makes of the text of items and searches."""

"""Steps between decoding and the models, which pair, delay or pace events."""

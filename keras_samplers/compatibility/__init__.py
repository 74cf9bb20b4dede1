"""Lets Keras and `pickle` find the classes that stored files name. No Keras."""

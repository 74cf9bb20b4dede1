"""Loads pretrained models."""

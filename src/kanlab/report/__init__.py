"""Summaries of results. They read local files only, and never import torch."""

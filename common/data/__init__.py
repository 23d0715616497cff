"""Readers, the prepared store, and the loader that cuts scenes from it."""

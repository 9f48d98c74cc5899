"""Errors, settings, element types and the records that cross the layers. Private."""

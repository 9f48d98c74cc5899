"""Recurrences, time-stepped stencils and ragged programs, beside plain loops and libraries."""

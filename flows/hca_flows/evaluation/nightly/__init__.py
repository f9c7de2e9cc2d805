"""Scheduled evaluations, each compared with a baseline."""

"""Experiments on running servers: run, load, measure, tune, validate and report."""

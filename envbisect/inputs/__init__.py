"""Readers: a user's file -> the environment it asks for."""

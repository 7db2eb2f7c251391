"""Older data folders, which every release must open."""

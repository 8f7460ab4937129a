"""Scoring edge maps: matching, the BSDS scores, measures on SAR scenes, and plots."""

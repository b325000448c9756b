"""Recognise how a model is quantised: its quantisers, their parameters, and the products that they feed."""

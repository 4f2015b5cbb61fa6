"""Trains the network that every forecast starts from: python -m pretraining"""

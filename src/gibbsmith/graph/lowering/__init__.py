"""Lowering of syntax trees and data to addresses and array expressions."""

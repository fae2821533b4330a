"""Variable elimination: dependent discrete elements summed out by an arithmetic circuit."""

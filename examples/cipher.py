"""Break a substitution cipher by Metropolis sampling over permutations of the alphabet.

The target density of a decoder is the likelihood of the decoded text under a bigram model
estimated from a reference text. The method is described by Diaconis (2009), "The Markov chain
Monte Carlo revolution". Both texts were written for this example.
"""

import re
from pathlib import Path

import numpy as np

import gibbsmith as gs

ALPHABET = "abcdefghijklmnopqrstuvwxyz "
PSEUDOCOUNT = 3  # added to each row of bigram counts, so that no probability is zero; empirical
MESSAGE = """
Meet me at the old mill on the first evening after the harvest and bring the black book with you.
The driver of the van has been asking about us in the town and I think that he knows more than he
should. If the river is too high to cross then wait for me under the bridge until the church clock
strikes nine. I have found the box which your uncle brought home from the sea. It was hidden behind
the wall of the kitchen exactly where he always said it would be. There is no money in it but there
are maps and papers of every kind and some of them are written in a hand that I have never seen
before. Do not speak of this to anyone and put my letter on the fire when you have read it.
"""


def encode_text(text):
    """Return the indices of `text` in `ALPHABET`; each run of non-letters becomes one space."""
    return np.array(
        [ALPHABET.index(letter) for letter in re.sub("[^a-z]+", " ", text.lower()).strip()]
    )


def decode_text(indices):
    return "".join(ALPHABET[index] for index in indices)


def count_bigrams(indices):
    """Return the matrix whose element (i, j) counts how often symbol j follows symbol i."""
    counts = np.zeros((len(ALPHABET), len(ALPHABET)))
    np.add.at(counts, (indices[:-1], indices[1:]), 1)
    return counts


def break_cipher(ciphertext, seed=1):
    """Return a fit whose `best_state` maps each symbol of `ciphertext` to an `ALPHABET` index."""
    reference_counts = count_bigrams(
        encode_text(Path(__file__).with_name("cipher_reference.txt").read_text())
    )
    smoothed_counts = (
        reference_counts + PSEUDOCOUNT * reference_counts.sum(axis=0) / reference_counts.sum()
    )
    log_transition = np.log(smoothed_counts / smoothed_counts.sum(axis=1, keepdims=True))
    ciphertext_counts = count_bigrams(ciphertext)

    def log_target(decoder):
        return np.vdot(ciphertext_counts, log_transition[decoder][:, decoder])

    def propose_swap(decoder, rng):
        first, second = rng.integers(len(ALPHABET)), rng.integers(len(ALPHABET))
        decoder[first], decoder[second] = decoder[second], decoder[first]
        return decoder

    # The initial decoder matches symbols to letters by frequency rank.
    initial_decoder = np.empty(len(ALPHABET), dtype=int)
    symbol_order = ciphertext_counts.sum(axis=1).argsort(kind="stable")
    initial_decoder[symbol_order] = reference_counts.sum(axis=1).argsort(kind="stable")
    return gs.metropolis(
        log_target, propose_swap, inits=initial_decoder, burn_in=4000, draws=4000, seed=seed
    )


def main():
    ciphertext = np.random.default_rng(0).permutation(len(ALPHABET))[encode_text(MESSAGE)]
    fit = break_cipher(ciphertext)
    print("Secret: ", decode_text(ciphertext))
    print("Decoded:", decode_text(fit.best_state[ciphertext]))
    print(f"{fit.acceptance_rate:.1%} of proposals were accepted.")


if __name__ == "__main__":
    main()

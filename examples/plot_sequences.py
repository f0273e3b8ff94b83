"""
Three uses of a recurrent network
=================================

A classifier tells which way a noisy spiral turns, from series of unequal lengths. A sequence model
learns how dates are written, and is surprised by a wrong one. An encoder and a decoder rewrite
dates that they never saw.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_ml480 import EncoderDecoder, RNNClassifier, SequenceModel

rng = np.random.default_rng(0)


def spiral(turn: int) -> np.ndarray:
    steps = np.arange(rng.integers(8, 20))
    points = (1 + steps / 5) * np.exp(1j * (rng.uniform(0, 7) + turn * steps / 2))
    return np.c_[points.real, points.imag] + rng.normal(0, 0.15, (len(steps), 2))


turns = rng.choice([-1, 1], 300)
spirals = [spiral(turn) for turn in turns]
classifier = RNNClassifier(32, random_state=0).fit(spirals[:200], turns[:200])

# %%
# Strings are read as sequences of characters.

months = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
dates = rng.integers([1950, 1, 1], [2050, 13, 29], (900, 3))
written = [f"{day} {months[month - 1]} {year}" for year, month, day in dates]
iso = [f"{year}-{month:02}-{day:02}" for year, month, day in dates]

language = SequenceModel(48, max_iter=4, random_state=0).fit(written)
print(language.sample(4, random_state=0))

translator = EncoderDecoder(48, max_iter=10, random_state=0).fit(written[:800], iso[:800])
print(written[-3:], translator.predict(written[-3:]))

# %%
# The surprise at a character is minus the logarithm of its probability given those before it.

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 4), layout="constrained")
for series, turn in zip(spirals[200:206], classifier.predict(spirals[200:206]), strict=True):
    left.plot(*series.T, color="C0" if turn > 0 else "C1", marker="o", markevery=[0])
left.set_title(
    f"Predicted turn, as colour ({classifier.score(spirals[200:], turns[200:]):.0%} right)"
)

wrong = "14 Mug 1987"
proba = language.predict_proba([wrong[:end] for end in range(len(wrong))])
chance = [row[language.vocabulary_.index(char)] for row, char in zip(proba, wrong, strict=True)]
middle.bar(range(len(wrong)), -np.log(chance), tick_label=list(wrong))
middle.set(title="Surprise at each character", ylabel="nats")

source, [output] = written[-1], translator.predict(written[-1:])
right.imshow(translator.attention_weights([source], [output])[0], cmap="Blues", vmin=0)
right.set_xticks(range(len(source)), source)
right.set_yticks(range(len(output)), output)
right.set_title(f"Attention ({translator.score(written[800:], iso[800:]):.0%} exact)")
plt.show()

"""The reward model: from judgements and cached vectors to trained heads, their figures, and the checkpoint.

A *head* is a small model on top of a frozen image encoder. It learns one *aspect*, such as quality.

model              `load_reward` and `RewardModel`: scores for files, and a differentiable reward for pixels
samplers           the samplers that training draws its batches with
aspects            what each aspect's score means, and which is the default
project_learners   from a project's stored assets to a learner for each task
project_bases      the directions along which a head learns from the app's answers
checkpoints/       the checkpoint folder, and scoring with it from cached vectors
fitting/           fitting heads, and choosing their regularisation
figures/           metrics on held-out judgements, with their intervals
heads/             the heads as torch modules, their features, and novelty
tasks/             judgements as arrays, their batches and their folds
scales/            the maps between a user's ratings and the standard scale
arrays/            helpers for indices, hashes, percentiles and principal axes
"""

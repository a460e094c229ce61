"""Fitting heads to a task's judgements.

learner                 a task with its features and folds: the way in for the rest of the pipeline
head_training           trains the head that goes into a checkpoint
network_training        the gradient steps that an MLP head takes after its linear fit
weighting               how much each judgement counts, and the batches that follow from that
design_matrix           a task's features in their principal axes, which `feature_basis` finds
project_basis           the axes of a head that is taught in the app, from all of the project's images
projected_features      where those are held: in memory or in a file
linear                  fits a linear head to rows that `repeats` has merged, in one of two ways:
ridge                   in closed form, for ratings under the squared error
penalised_loss          by `lbfgs`, for any kind's `summed_loss`
source_calibration      a gain and an offset from a head's score to each source's scale
regularisation          the ridge penalty
tuning                  chooses that penalty, with `regularisation_search`
evidence                or, for a head that is taught in the app, by the marginal likelihood
cross_validation        one head for each fold, and their outputs
fit_cache, fit_files    keep fits for later assets and later runs
"""

import chex
import jax
import numpy as np

from common.rl.advantages import pooled_advantages, stepwise_advantages
from common.rl.objective import policy_loss, sampled_kl


def group(*rollouts):
    """A rollout shorter than 16 steps crashes on the step after its last."""
    rewards = np.array([np.pad(each, (0, 16 - len(each))) for each in rollouts], np.float32)
    return rewards, np.array([np.arange(16) <= len(each) for each in rollouts])


MIXED = group([1.0] * 16, [1, 1, 0.5, 0.5] + [1.0] * 12, [0.9] * 16, [1.0, 1.0])


class TestAdvantages(chex.TestCase):
    def run_estimator(self, estimator, rollouts, scale=0.1):
        return np.asarray(self.variant(lambda rewards, alive: estimator(rewards, alive, scale))(*rollouts))

    @chex.variants(with_jit=True, without_jit=True)
    def test_the_published_estimator_gives_the_authors_numbers(self):
        first = self.run_estimator(pooled_advantages, MIXED)[:, 0]
        np.testing.assert_allclose(first, [11.294, 1.294, -4.706, -7.882], atol=1e-3)

    @chex.variants(with_jit=True, without_jit=True)
    def test_crashing_ranks_below_surviving(self):
        rollouts = group([1.0] * 16, [1.0] * 16, [0.5] * 16, [])
        published = self.run_estimator(pooled_advantages, rollouts)[:, 0]
        np.testing.assert_allclose(published, [29.4, 29.4, -50.6, -8.2], atol=0.05)
        np.testing.assert_allclose(self.run_estimator(stepwise_advantages, rollouts)[:, 0], [60, 60, -20, -100])

    @chex.variants(with_jit=True, without_jit=True)
    def test_identical_rollouts_have_no_advantage(self):
        rollouts = group(*[[1.0] * 8 + [0.5] * 8] * 4)
        np.testing.assert_allclose(self.run_estimator(pooled_advantages, rollouts).min(), -20, atol=1e-4)
        np.testing.assert_array_equal(self.run_estimator(stepwise_advantages, rollouts), 0)

    @chex.variants(with_jit=True, without_jit=True)
    def test_plain_grpo_forgets_how_large_a_difference_is(self):
        slight, grave = (group([1.0] * 16, [low] * 16) for low in (0.9, 0.1))
        for estimator in (pooled_advantages, stepwise_advantages):
            plain = [self.run_estimator(estimator, each, None)[0, 0] for each in (slight, grave)]
            np.testing.assert_allclose(plain, 16, rtol=3e-3)
            np.testing.assert_allclose(
                [self.run_estimator(estimator, each)[0, 0] for each in (slight, grave)], [8, 72], rtol=1e-4
            )


def test_the_surrogate_has_the_policy_gradient():
    value, gradient = jax.value_and_grad(policy_loss)(np.float32(-2), np.float32(3))
    assert (value, gradient) == (-3, -3)


def test_the_kl_estimate_is_unbiased():
    policy, reference = np.float32([0.7, 0.2, 0.1]), np.float32([0.3, 0.3, 0.4])
    estimate = (policy * sampled_kl(np.log(policy), np.log(reference))).sum()
    np.testing.assert_allclose(estimate, (policy * np.log(policy / reference)).sum(), rtol=1e-5)

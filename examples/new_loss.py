"""A new loss, in plain torch. Training applies the edge weights and differentiates it."""

import dglke_sub as ks


class MarginLoss(ks.Loss):
    """The mean of max(0, margin - s + s_j) over an example's negatives (Bordes et al. 2013)."""

    margin = 6.0

    def forward(self, positive, negative, mask):
        violations = (self.margin - positive[:, None] + negative).relu() * mask
        return violations.sum(1) / mask.sum(1).clamp_min(1)


def main():
    kg = ks.synthetic_graph()
    run = ks.train(kg, "RotatE", loss=MarginLoss, subsampling="cbs", steps=300, negatives=64)
    print(metrics := run.evaluate("test"))
    return metrics


if __name__ == "__main__":
    main()

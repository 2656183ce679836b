"""A new score function. It uses an existing distance, so it gets the fused kernels."""

import torch

import dglke_sub as ks


class SimplE(ks.Model):
    """<h_1, r_1, t_2> + <t_1, r_2, h_2> (Kazemi and Poole 2018)."""

    distance = ks.DOT
    entity_parts = relation_parts = 2

    def query(self, anchor, relation, side):
        as_head, as_tail = anchor.chunk(2, dim=-1)
        forward, backward = relation.chunk(2, dim=-1)
        if side == ks.HEAD:
            forward, backward = backward, forward
        return torch.cat([as_tail * backward, as_head * forward], dim=-1)


def main():
    run = ks.train(ks.synthetic_graph(), SimplE, subsampling="cbs")
    print(metrics := run.evaluate("test"))
    return metrics


if __name__ == "__main__":
    main()

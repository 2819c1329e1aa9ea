"""The constants and structs of `kernels/program.h`, which explains them."""

from ctypes import Structure, c_double, c_int64, c_void_p

STRIP, PANEL, PAGE, BLOCK, MAX_HEAD = 16, 64, 16, 256, 256
EPILOGUES = ("store", "add", "gate")


def _fields(names: str) -> list[tuple[str, type]]:
    """A name that starts with * is a pointer, one that starts with . a double, and any other an integer."""
    kinds = {"*": c_void_p, ".": c_double}
    return [(name.lstrip("*."), kinds.get(name[0], c_int64)) for name in names.split()]


class Linear(Structure):
    _fields_ = _fields(
        "*source *target inputs outputs norm_width .norm_epsilon hadamard_block bits *weights *scales *sums "
        "*bias epilogue"
    )


class Attention(Structure):
    _fields_ = _fields(
        "*source *target source_width target_width heads kv_heads head_size *query_norm *key_norm "
        ".norm_epsilon *key_means *key_gain mean_count bits *cache page_stride"
    )


class Select(Structure):
    _fields_ = _fields("*first *second first_width second_width")


class Pass(Structure):
    _fields_ = _fields(
        "rows logit_count *cells *logit_rows *rotary *links window *codes *row_scales *cursors *slot_of_page "
        "*blocks block_count *pages *masks *wanted"
    )


OP_KINDS = (Linear, Attention, Select)

"""Uses of the operators that TorchScript has derivative formulas for.

`a` is a matrix with 6 columns, `b` is a row that broadcasts against it, and `c` is 6 x 6. Cheap
operators share a case, since each case is compiled for several orders of derivative.
"""

FORMULAS = {
    "arithmetic": "(a * b + a / (b * b + 1) - 2 * b).sub(a, alpha=3).neg() / 3 + (1 - a)",
    "ternary": "a.addcmul(a, b, value=0.5) + a.lerp(b, 0.3) * a.lerp(b, a) + torch.rsub(a, b)",
    "powers": "a**2 + (a * a + 1) ** b + 2.0**a + (a * a + 1).sqrt().rsqrt().reciprocal()",
    "logarithms": "(a.exp() + 2).log().log1p().log2() + b.expm1().abs().log10()",
    "error_functions": "a.erf() * b.erfc() + a.sinh() / b.cosh()",
    "trigonometry": "(a.sin() / 2).asin() + (b.cos() / 2).acos() * (a.atan() / 2).tan()",
    "rounding": "a.floor() * b + a.ceil() + a.round() + a.trunc() + a.frac() * a.fmod(0.7)",
    "smooth_activations": "a.sigmoid() * b.tanh() + F.silu(a) + F.softplus(a * b)",
    "gelu": "F.gelu(a * b) + F.gelu(a, approximate='tanh')",
    "kinks": "a.relu() * F.relu6(b) + F.leaky_relu(a) * F.hardswish(a) + F.hardtanh(b)",
    "bounds": "a.clamp(-0.5, 0.5) * b.clamp(min=0.1) + F.hardshrink(a) * F.threshold(a, 0.1, 2.0)",
    "selection": "torch.where(a > 0, a * b, b) + torch.max(a, b) * torch.min(a, b)",
    "means": "(a * b).mean() * a.mean(1, keepdim=True) + (a * a).mean([0, 1]) * a.mean(0)",
    "variances": "(a * b).var() + (a * b).std() + a.var(0) * a.std([1], keepdim=True)",
    "logsumexp": "(a * b).logsumexp([0]) * b",
    "softmax": "(a * b).softmax(1) * a.log_softmax(0)",
    "layer_norm": "F.layer_norm(a * a, [6], b, b * b) * F.layer_norm(a, [6])",
    "linear": "F.linear(F.linear(a, c, b).tanh(), c)",
    "products": "(a.mm(c) + torch.addmm(b, a, c)).tanh()",
    "vector_products": "(a * b).tanh() * c.mv(b) + b.dot(b)",
    "matmul": "(a.unsqueeze(0) @ c).tanh() + c @ b",
    "batched": "a.unsqueeze(1).bmm(a.unsqueeze(2)) @ (a.unsqueeze(1) * b)",
    "axes": "(a.t() * a.t()).permute(1, 0).unsqueeze(0).squeeze(0).contiguous() * b",
    "chunks": "left, right = (a * b).chunk(2, 1)\nreturn left.sigmoid() * right",
    "joins": "torch.cat([a, c]).tanh() * torch.stack([b, b]).mean(0)",
    "dropout": "F.dropout(a * b, 0.5) * a",
    "embedding": "F.embedding((a > 0).long(), c * c) * b",
    "pooling": "x = (a * b).unsqueeze(0)\nreturn F.avg_pool2d(x, 2) * F.max_pool2d(x, 2)",
}

// The table of element functions. Whoever includes it defines FUNCTION and HELPER first, so it has no guard.
//
// A row is a name, an arity, and then the fields of an `element_function`: parameters, dtype rule, formula
// and gradients. A FUNCTION is public as td_NAME, and a HELPER serves only other rows. A formula may use any
// row above its own; a gradient may use any row at all.

// clang-format off

// Operators. In a formula `a + b` is add(a, b), and these rows print as C's own operators.
FUNCTION(add, 2, {"a", "b"}, RULE_ANY, "a + b", {"g", "g"}, .on_bools = "a | b", .onnx = "Add")
FUNCTION(subtract, 2, {"a", "b"}, RULE_NUMBER, "a - b", {"g", "-g"}, .onnx = "Sub")
FUNCTION(multiply, 2, {"a", "b"}, RULE_ANY, "a * b", {"g * b", "g * a"}, .on_bools = "a & b", .onnx = "Mul")
FUNCTION(divide, 2, {"a", "b"}, RULE_FLOAT, "a / b", {"g / b", "-g * (a / b / b)"}, .onnx = "Div", .cost = 8)
FUNCTION(negative, 1, {"x"}, RULE_NUMBER, "-x", {"-g"}, .onnx = "Neg")
FUNCTION(equal, 2, {"a", "b"}, RULE_TEST, "a == b", .onnx = "Equal")
FUNCTION(not_equal, 2, {"a", "b"}, RULE_TEST, "a != b")
FUNCTION(less, 2, {"a", "b"}, RULE_TEST, "a < b", .onnx = "Less")
FUNCTION(less_equal, 2, {"a", "b"}, RULE_TEST, "a <= b", .onnx = "LessOrEqual")
FUNCTION(greater, 2, {"a", "b"}, RULE_TEST, "a > b", .onnx = "Greater")
FUNCTION(greater_equal, 2, {"a", "b"}, RULE_TEST, "a >= b", .onnx = "GreaterOrEqual")
FUNCTION(bitwise_and, 2, {"a", "b"}, RULE_BITS, "a & b", .onnx = "BitwiseAnd")
FUNCTION(bitwise_or, 2, {"a", "b"}, RULE_BITS, "a | b", .onnx = "BitwiseOr")
FUNCTION(bitwise_xor, 2, {"a", "b"}, RULE_BITS, "a ^ b", .onnx = "BitwiseXor")
FUNCTION(bitwise_not, 1, {"x"}, RULE_BITS, "~x", .on_bools = "x ^ 1", .onnx = "BitwiseNot")
FUNCTION(logical_and, 2, {"a", "b"}, RULE_LOGIC, "a & b", .onnx = "And")
FUNCTION(logical_or, 2, {"a", "b"}, RULE_LOGIC, "a | b", .onnx = "Or")
FUNCTION(logical_xor, 2, {"a", "b"}, RULE_LOGIC, "a ^ b", .onnx = "Xor")
FUNCTION(logical_not, 1, {"x"}, RULE_LOGIC, "x ^ 1", .onnx = "Not")
FUNCTION(where, 3, {"condition", "a", "b"}, RULE_CHOICE, "condition ? a : b",
         {NULL, "condition ? g : 0", "condition ? 0 : g"}, .onnx = "Where")

// Primitives, which each device writes by hand.
HELPER(fma, 3, {"a", "b", "c"}, RULE_FLOAT, PRIMITIVE)
HELPER(copysign, 2, {"a", "b"}, RULE_FLOAT, PRIMITIVE)
HELPER(quotient, 2, {"a", "b"}, RULE_INTEGER, PRIMITIVE, .cost = 20) // truncated, and 0 if b is
HELPER(normal_below, 1, {"x"}, RULE_FLOAT, PRIMITIVE, .cost = 30)    // the normal distribution's share below x
FUNCTION(left_shift, 2, {"x", "count"}, RULE_INTEGER, PRIMITIVE, .onnx = "BitShift")
FUNCTION(right_shift, 2, {"x", "count"}, RULE_INTEGER, PRIMITIVE, .onnx = "BitShift")
FUNCTION(abs, 1, {"x"}, RULE_ANY, PRIMITIVE, {"g * sign(x)"}, .on_integers = "x < 0 ? -x : x", .onnx = "Abs")
FUNCTION(floor, 1, {"x"}, RULE_NUMBER, PRIMITIVE, {"0"}, .on_integers = "x", .onnx = "Floor")
FUNCTION(ceil, 1, {"x"}, RULE_NUMBER, PRIMITIVE, {"0"}, .on_integers = "x", .onnx = "Ceil")
FUNCTION(trunc, 1, {"x"}, RULE_NUMBER, PRIMITIVE, {"0"}, .on_integers = "x")
FUNCTION(round, 1, {"x"}, RULE_NUMBER, PRIMITIVE, {"0"}, .on_integers = "x", .onnx = "Round")
FUNCTION(fmod, 2, {"a", "b"}, RULE_NUMBER, PRIMITIVE, {"g", "-g * truncate_divide(a, b)"},
         .on_integers = "b == 0 ? 0 : a - quotient(a, b) * b", .onnx = "Mod", .cost = 20)
FUNCTION(power, 2, {"a", "b"}, RULE_NUMBER, PRIMITIVE,
         {"b == 0 ? 0 : g * (b * power(a, b - 1))", "a == 0 && b >= 0 ? 0 : g * (result * log(a))"},
         .onnx = "Pow", .cost = 100)
FUNCTION(sqrt, 1, {"x"}, RULE_FLOAT, PRIMITIVE, {"g / (2 * result)"}, .onnx = "Sqrt", .cost = 12)
FUNCTION(exp, 1, {"x"}, RULE_FLOAT, PRIMITIVE, {"g * result"}, .onnx = "Exp", .cost = 14)
FUNCTION(exp2, 1, {"x"}, RULE_FLOAT, PRIMITIVE, {"g * result * 0.6931471805599453094"}, .cost = 14)
FUNCTION(expm1, 1, {"x"}, RULE_FLOAT, PRIMITIVE, {"g * exp(x)"}, .cost = 20)
FUNCTION(log, 1, {"x"}, RULE_FLOAT, PRIMITIVE, {"g / x"}, .onnx = "Log", .cost = 20)
FUNCTION(log2, 1, {"x"}, RULE_FLOAT, PRIMITIVE, {"g / (x * 0.6931471805599453094)"}, .cost = 20)
FUNCTION(log10, 1, {"x"}, RULE_FLOAT, PRIMITIVE, {"g / (x * 2.302585092994045684)"}, .cost = 20)
FUNCTION(sin, 1, {"x"}, RULE_FLOAT, PRIMITIVE, {"g * cos(x)"}, .onnx = "Sin", .cost = 20)
FUNCTION(cos, 1, {"x"}, RULE_FLOAT, PRIMITIVE, {"-g * sin(x)"}, .onnx = "Cos", .cost = 20)
FUNCTION(tan, 1, {"x"}, RULE_FLOAT, PRIMITIVE, {"g * (1 + square(result))"}, .onnx = "Tan", .cost = 30)
FUNCTION(arcsin, 1, {"x"}, RULE_FLOAT, PRIMITIVE, {"g / sqrt((1 - x) * (1 + x))"}, .onnx = "Asin", .cost = 30)
FUNCTION(arccos, 1, {"x"}, RULE_FLOAT, PRIMITIVE, {"-g / sqrt((1 - x) * (1 + x))"}, .onnx = "Acos", .cost = 30)
FUNCTION(arctan, 1, {"x"}, RULE_FLOAT, PRIMITIVE, {"g / (1 + square(x))"}, .onnx = "Atan", .cost = 30)
FUNCTION(arctan2, 2, {"y", "x"}, RULE_FLOAT, PRIMITIVE,
         {"arctan2_gradient(g, y, x)", "-arctan2_gradient(g, x, y)"}, .cost = 50)
FUNCTION(erf, 1, {"x"}, RULE_FLOAT, PRIMITIVE, {"erf_gradient(g, x)"}, .onnx = "Erf", .cost = 30)
FUNCTION(erfc, 1, {"x"}, RULE_FLOAT, PRIMITIVE, {"-erf_gradient(g, x)"}, .cost = 30)

// Arithmetic.
FUNCTION(isnan, 1, {"x"}, RULE_TEST, "x != x", .onnx = "IsNaN")
FUNCTION(isinf, 1, {"x"}, RULE_TEST, "abs(x) == infinity", .on_integers = "x != x", .onnx = "IsInf")
FUNCTION(isfinite, 1, {"x"}, RULE_TEST, "abs(x) < infinity", .on_integers = "x == x")
FUNCTION(sign, 1, {"x"}, RULE_ANY, "x > 0 ? 1 : x < 0 ? -1 : x + 0", {"0"}, .onnx = "Sign")
FUNCTION(square, 1, {"x"}, RULE_ANY, "x * x", {"g * (2 * x)"})
FUNCTION(reciprocal, 1, {"x"}, RULE_FLOAT, "1 / x", {"-g * square(result)"}, .onnx = "Reciprocal")
FUNCTION(rsqrt, 1, {"x"}, RULE_FLOAT, "1 / sqrt(x)", {"-0.5 * g * result * square(result)"})
FUNCTION(minimum, 2, {"a", "b"}, RULE_ANY, "a < b || isnan(a) ? a : b",
         {"maximum_gradient(g, b, a)", "maximum_gradient(g, a, b)"}, .onnx = "Min")
FUNCTION(maximum, 2, {"a", "b"}, RULE_ANY, "a > b || isnan(a) ? a : b",
         {"maximum_gradient(g, a, b)", "maximum_gradient(g, b, a)"}, .onnx = "Max")
FUNCTION(clip, 3, {"x", "low", "high"}, RULE_ANY, "minimum(maximum(x, low), high)",
         {"x >= low && x <= high ? g : 0", "x < low && low <= high ? g : 0", "x > high || high < low ? g : 0"},
         .onnx = "Clip")
FUNCTION(truncate_divide, 2, {"a", "b"}, RULE_NUMBER, "trunc(a / b)", {"0", "0"},
         .on_integers = "quotient(a, b)", .onnx = "Div")
FUNCTION(remainder, 2, {"a", "b"}, RULE_NUMBER,
         "r = fmod(a, b); r == 0 ? copysign(0, b) : (r < 0) != (b < 0) ? r + b : r",
         {"g", "-g * floor_divide(a, b)"},
         .on_integers = "r = fmod(a, b); r != 0 && (r < 0) != (b < 0) ? r + b : r", .onnx = "Mod")
// a / b may round up to a whole number that the true quotient is below, so the remainder goes first.
FUNCTION(floor_divide, 2, {"a", "b"}, RULE_NUMBER,
         "r = fmod(a, b); q = (a - r) / b - (r != 0 && (r < 0) != (b < 0) ? 1 : 0); whole = floor(q);"
         "b == 0 ? a / b : q == 0 ? copysign(0, a * b) : q - whole > 0.5 ? whole + 1 : whole",
         {"0", "0"},
         .on_integers = "q = quotient(a, b); b != 0 && q * b != a && (a < 0) != (b < 0) ? q - 1 : q")

// The second term is what rounding 1 + x lost.
FUNCTION(log1p, 1, {"x"}, RULE_FLOAT,
         "u = 1 + x; lost = x - (u - 1); u == 1 ? x : log(u) + (abs(lost) > 0 ? lost / u : 0)", {"g / (1 + x)"})

// Hyperbolic functions. exp(x) overflows a little before sinh and cosh do, and exp(x / 2) does not.
FUNCTION(sinh, 1, {"x"}, RULE_FLOAT,
         "a = abs(x); e = expm1(a < 40 ? a : 0.5 * a); half = 0.5 * e;"
         "a < 0.000000001 ? x : copysign(a < 40 ? half + half / (e + 1) : (half + 0.5) * (e + 1), x)",
         {"g * cosh(x)"}, .onnx = "Sinh")
FUNCTION(cosh, 1, {"x"}, RULE_FLOAT,
         "a = abs(x); e = exp(a < 40 ? a : 0.5 * a); 0.5 * e * (a < 40 ? 1 : e) + 0.5 / e",
         {"g * sinh(x)"}, .onnx = "Cosh")
FUNCTION(tanh, 1, {"x"}, RULE_FLOAT, "a = abs(x); e = expm1(a > 20 ? 40 : a + a); copysign(e / (e + 2), x)",
         {"tanh_gradient(g, result)"}, .onnx = "Tanh")
FUNCTION(arcsinh, 1, {"x"}, RULE_FLOAT,
         "a = abs(x); huge = a > 1e9; l = log1p(huge ? a - 1 : a + a * a / (1 + sqrt(fma(a, a, 1))));"
         "copysign(huge ? l + 0.6931471805599453094 : l, x)",
         {"g / sqrt(square(x) + 1)"}, .onnx = "Asinh")
FUNCTION(arccosh, 1, {"x"}, RULE_FLOAT,
         "t = x - 1; huge = x > 1e9; l = log1p(huge ? t : t + sqrt(fma(t, t, t + t)));"
         "x < 1 ? nan : huge ? l + 0.6931471805599453094 : l",
         {"g / sqrt((x - 1) * (x + 1))"}, .onnx = "Acosh")
FUNCTION(arctanh, 1, {"x"}, RULE_FLOAT, "a = abs(x); copysign(0.5 * log1p((a + a) / (1 - a)), x)",
         {"g / ((1 - x) * (1 + x))"}, .onnx = "Atanh")

// Activations. 0.5 * (1 + tanh(u)) is sigmoid(2 * u).
FUNCTION(relu, 1, {"x"}, RULE_NUMBER, "x <= 0 ? 0 : x", {"relu_gradient(g, result)"}, .onnx = "Relu")
FUNCTION(leaky_relu, 2, {"x", "slope"}, RULE_FLOAT, "x > 0 ? x : x * slope",
         {"x > 0 ? g : g * slope", "x > 0 ? 0 : g * x"}, .onnx = "PRelu")
FUNCTION(sigmoid, 1, {"x"}, RULE_FLOAT, "1 / (1 + exp(-x))", {"sigmoid_gradient(g, result)"}, .onnx = "Sigmoid")
FUNCTION(softplus, 1, {"x"}, RULE_FLOAT, "relu(x) + log1p(exp(-abs(x)))", {"g * sigmoid(x)"}, .onnx = "Softplus")
FUNCTION(silu, 1, {"x"}, RULE_FLOAT, "x / (1 + exp(-x))", {"silu_gradient(g, x)"}, .onnx = "Swish")
FUNCTION(gelu, 1, {"x"}, RULE_FLOAT, "x * normal_below(x)", {"gelu_gradient(g, x)"}, .onnx = "Gelu")
FUNCTION(gelu_tanh, 1, {"x"}, RULE_FLOAT,
         "x / (1 + exp(x * fma(x * x, -0.07135481627260024878, -1.595769121605730712)))",
         {"gelu_tanh_gradient(g, x)"}, .onnx = "Gelu")
FUNCTION(swiglu, 2, {"gate", "up"}, RULE_FLOAT, "silu(gate) * up",
         {"swiglu_gradient(g, gate, up)", "swiglu(gate, g)"})

// Gradients that are worth one loop of their own.
HELPER(arctan2_gradient, 3, {"g", "y", "x"}, RULE_FLOAT, "d = fma(x, x, y * y); d == 0 ? 0 : g * x / d")
HELPER(erf_gradient, 2, {"g", "x"}, RULE_FLOAT, "g * 1.128379167095512574 * exp(-x * x)")
HELPER(maximum_gradient, 3, {"g", "a", "b"}, RULE_FLOAT, "a < b ? 0 : a == b ? 0.5 * g : g")
HELPER(tanh_gradient, 2, {"g", "y"}, RULE_FLOAT, "g * fma(-y, y, 1)")
HELPER(relu_gradient, 2, {"g", "y"}, RULE_FLOAT, "y <= 0 ? 0 : g")
HELPER(sigmoid_gradient, 2, {"g", "y"}, RULE_FLOAT, "g * y * (1 - y)")
HELPER(silu_gradient, 2, {"g", "x"}, RULE_FLOAT, "s = sigmoid(x); g * s * fma(x, 1 - s, 1)")
HELPER(swiglu_gradient, 3, {"g", "gate", "up"}, RULE_FLOAT, "silu_gradient(g * up, gate)")
HELPER(gelu_gradient, 2, {"g", "x"}, RULE_FLOAT,
       "g * fma(0.3989422804014326779 * x, exp(-0.5 * (x * x)), normal_below(x))")
HELPER(gelu_tanh_gradient, 2, {"g", "x"}, RULE_FLOAT,
       "s = 1 / (1 + exp(x * fma(x * x, -0.07135481627260024878, -1.595769121605730712)));"
       "g * s * fma(x * (1 - s), fma(x * x, 0.2140644488178007463, 1.595769121605730712), 1)")

// clang-format on

#undef FUNCTION
#undef HELPER

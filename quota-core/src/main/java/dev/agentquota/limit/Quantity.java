package dev.agentquota.limit;

import java.math.BigDecimal;

/** An exact, signed amount in a canonical unit. */
public record Quantity(BigDecimal amount, String unit) {}

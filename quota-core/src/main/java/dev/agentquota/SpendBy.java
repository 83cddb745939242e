package dev.agentquota;

/** A dimension by which a {@linkplain Quotas#spendReport spend report} is grouped. */
public enum SpendBy {
    KEY,
    AGENT,
    MODEL,
    DAY,
    USER,
    TOOL
}

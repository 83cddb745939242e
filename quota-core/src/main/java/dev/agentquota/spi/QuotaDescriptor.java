package dev.agentquota.spi;

import java.util.Set;

/**
 * Summarizes what a quota's effective settings require of a call.
 *
 * @param units the limited units other than requests. With {@code key-settings} they include {@code usd}, which any key
 *     may limit, so that an unpriced model is never free. Empty in shadow mode, which requires nothing.
 * @param hasTotalRate whether {@code total} has a rate limit that is not a budget
 * @param shard empty if none is set
 */
public record QuotaDescriptor(Set<String> units, boolean hasTotalRate, String shard) {
    /** The descriptor of a quota with no requirements. */
    public static final QuotaDescriptor NONE = new QuotaDescriptor(Set.of(), false, "");
}

package dev.agentquota;

import dev.agentquota.store.Costs;
import java.math.BigDecimal;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * The cost of one finished call. If its reservation expires, one event has the estimate, and a later one the signed difference. Events can be lost in a crash, so use the {@linkplain Quotas#spendReport ledger} for
 * billing.
 *
 * @param id the id of the call's {@link UsageRecord} in each of its quotas
 * @param time when the call was admitted, which determines its day in the ledger
 * @param quotas the call's quotas that keep a ledger
 * @param amounts by unit, including {@code requests}
 * @param estimated whether any amount is an estimate because the actual cost was not reported
 */
public record SpendEvent(
        String id,
        Instant time,
        List<String> quotas,
        @Nullable String tenant,
        @Nullable String user,
        @Nullable String agent,
        @Nullable String run,
        @Nullable String model,
        Map<String, BigDecimal> amounts,
        boolean estimated) {

    /** Returns the cost in {@code unit} (case-insensitive), or zero if there is none. */
    public BigDecimal amount(String unit) {
        return amounts.getOrDefault(Costs.normalizeUnit(unit), BigDecimal.ZERO);
    }
}

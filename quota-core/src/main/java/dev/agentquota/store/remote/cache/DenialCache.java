package dev.agentquota.store.remote.cache;

import dev.agentquota.limit.Limit;
import dev.agentquota.store.Claim;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.Denial;
import dev.agentquota.store.remote.runtime.StoreClock;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;

/**
 * Answers a retry storm without contacting the store. A denial is reused only for an equivalent claim, and only while
 * no refund or release on any node could change it.
 */
public final class DenialCache {
    private static final int MIN_CONSECUTIVE_DENIALS = 8;
    private static final int MAX_ENTRY_COUNT = 10_000;
    private static final long MAX_AGE_MICROS = TimeUnit.MILLISECONDS.toMicros(250);

    private record CachedDenial(Claim claim, Denial denial, long deniedAt, int consecutiveCount) {}

    private final StoreClock clock;
    private final Map<UsageId, CachedDenial> denialsById = new ConcurrentHashMap<>();

    public DenialCache(StoreClock clock) {
        this.clock = clock;
    }

    public void recordDenial(Claim claim, Denial denial) {
        if (denial.minWaitMicros() > 0
                && claim.getWaitingSince() == Claim.NOT_WAITING
                && denialsById.size() < MAX_ENTRY_COUNT) {
            denialsById.compute(UsageId.of(claim.getItem(0)), (id, previous) -> {
                return new CachedDenial(
                        claim,
                        denial,
                        clock.now(),
                        previous == null ? 1 : Math.min(MIN_CONSECUTIVE_DENIALS, previous.consecutiveCount + 1));
            });
        }
    }

    public @Nullable Denial findDenial(Claim claim) {
        CachedDenial cached = denialsById.isEmpty() ? null : denialsById.get(UsageId.of(claim.getItem(0)));
        if (cached == null
                || cached.consecutiveCount < MIN_CONSECUTIVE_DENIALS
                || claim.getWaitingSince() != Claim.NOT_WAITING) {
            return null;
        }
        Denial denial = cached.denial;
        long age = clock.now() - cached.deniedAt;
        if (age < 0 || age >= Math.min(MAX_AGE_MICROS, denial.minWaitMicros()) || !isEquivalent(claim, cached.claim)) {
            return null;
        }
        return denial.withWaits(
                subtractAge(denial.wakeAfterMicros(), age),
                subtractAge(denial.retryAfterMicros(), age),
                subtractAge(denial.minWaitMicros(), age));
    }

    private static long subtractAge(long waitMicros, long age) {
        return waitMicros == Limit.FOREVER ? waitMicros : Math.max(1, waitMicros - age);
    }

    private static boolean isEquivalent(Claim left, Claim right) {
        boolean matches = left.size() == right.size();
        for (int i = 0; matches && i < left.size(); i++) {
            ClaimItem leftItem = left.getItem(i);
            ClaimItem rightItem = right.getItem(i);
            matches = leftItem.scope() == rightItem.scope()
                    && leftItem.limits() == rightItem.limits()
                    && Objects.equals(leftItem.key(), rightItem.key())
                    && leftItem.reserveFraction() == rightItem.reserveFraction()
                    && leftItem.mayBorrow() == rightItem.mayBorrow();
            for (int index = 0; matches && index < leftItem.limits().getNonLoanCount(); index++) {
                matches = leftItem.getCost(leftItem.limits().get(index))
                        == rightItem.getCost(leftItem.limits().get(index));
            }
        }
        return matches;
    }

    public void invalidate(ClaimItem item) {
        if (!denialsById.isEmpty()) {
            denialsById.remove(UsageId.of(item));
        }
    }

    public void clear() {
        denialsById.clear();
    }

    public void onTick() {
        long now = clock.now();
        denialsById.values().removeIf(cached -> Math.abs(now - cached.deniedAt) > 4 * MAX_AGE_MICROS);
    }
}

package dev.agentquota.store.remote.pipeline;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitSet;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.UsageScope;
import java.util.List;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class SlotLeasesTest {
    private final UsageScope scope = new UsageScope("q", "keys", "", 10, "", UsageScope.FailurePolicy.LOCAL, 1);
    private final ClaimItem item = ClaimItem.of(scope, "k", LimitSet.of(List.of(Limit.ofConcurrency(Limit.SLOTS, 2))));
    private final SlotLeases leases = new SlotLeases();

    @ParameterizedTest
    @ValueSource(booleans = {true, false})
    void retainsReleasedLeaseOnlyIfStoreGrantedIt(boolean grantedByStore) {
        SlotLeases.Holding first = leases.acquireSlot(item, 0, grantedByStore);
        SlotLeases.Holding duringOutage = leases.acquireSlot(item, 0, false);
        first.release();
        duringOutage.release();
        leases.markAllDirty();
        assertThat(leases.hasPendingUpdates()).isEqualTo(grantedByStore);
    }
}

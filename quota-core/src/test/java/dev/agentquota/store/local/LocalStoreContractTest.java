package dev.agentquota.store.local;

import dev.agentquota.store.BudgetContract;
import dev.agentquota.store.QuotaStore;

class LocalStoreContractTest extends BudgetContract {
    @Override
    protected QuotaStore newStore() {
        return new LocalStore();
    }
}

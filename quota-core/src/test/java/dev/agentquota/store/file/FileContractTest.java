package dev.agentquota.store.file;

import dev.agentquota.store.BudgetContract;
import dev.agentquota.store.QuotaStore;
import java.nio.file.Path;
import java.util.UUID;
import org.junit.jupiter.api.io.TempDir;

class FileContractTest extends BudgetContract {
    @TempDir
    Path root;

    @Override
    protected QuotaStore newStore() {
        return FileStore.in(root.resolve(UUID.randomUUID().toString()));
    }
}

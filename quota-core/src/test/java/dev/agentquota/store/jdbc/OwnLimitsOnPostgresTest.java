package dev.agentquota.store.jdbc;

import dev.agentquota.store.OwnLimitsContract;
import dev.agentquota.store.remote.RemoteStore;
import java.time.Duration;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.extension.RegisterExtension;

@Tag("integration")
class OwnLimitsOnPostgresTest extends OwnLimitsContract {
    @RegisterExtension
    final JdbcTestNodes nodes = new JdbcTestNodes();

    @Override
    protected RemoteStore newNode() {
        return TestDatabase.createStoreBuilder(nodes.createPool(TestDatabase.POSTGRESQL.getUrl()), nodes.prefix)
                .clientClock(true)
                .lease(Duration.ofMinutes(1))
                .build();
    }
}

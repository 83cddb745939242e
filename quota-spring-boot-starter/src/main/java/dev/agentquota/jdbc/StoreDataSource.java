package dev.agentquota.jdbc;

import dev.agentquota.store.jdbc.JdbcStore;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import javax.sql.DataSource;
import org.springframework.beans.factory.DisposableBean;

/**
 * Delays the destruction of the {@link DataSource} until the store has closed. Calls may end after the quotas are
 * closed, and their settlements must be written before the connection pool closes.
 */
final class StoreDataSource implements DisposableBean {
    private static final long CLOSE_TIMEOUT_SECONDS = 2;

    private final DataSource dataSource;
    private final CountDownLatch storeClosed = new CountDownLatch(1);

    StoreDataSource(DataSource dataSource) {
        this.dataSource = dataSource;
    }

    JdbcStore.Builder createStoreBuilder() {
        return JdbcStore.using(dataSource).afterClose(storeClosed::countDown);
    }

    @Override
    public void destroy() throws InterruptedException {
        storeClosed.await(CLOSE_TIMEOUT_SECONDS, TimeUnit.SECONDS);
    }
}

package dev.agentquota.internal.config;

import dev.agentquota.store.DerivedUnits;
import java.time.Duration;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * The settings of all quotas' ledgers.
 *
 * @param totalRetention empty for the store's default
 * @param maxRecords empty for the store's default
 * @param traceIdSupplier returns the id of the current thread's trace, or null
 */
public record LedgerSettings(
        Optional<Duration> totalRetention,
        Duration recordRetention,
        OptionalLong maxRecords,
        DerivedUnits units,
        Supplier<@Nullable String> traceIdSupplier) {}

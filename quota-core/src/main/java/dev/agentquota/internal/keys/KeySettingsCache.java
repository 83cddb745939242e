package dev.agentquota.internal.keys;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import dev.agentquota.TimeSource;
import dev.agentquota.internal.config.KeyPolicy;
import dev.agentquota.internal.config.KeyPolicyCompiler;
import dev.agentquota.internal.config.KeySettings;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.internal.config.QuotaConfig;
import dev.agentquota.internal.config.SettingValueParser;
import dev.agentquota.internal.support.EngineLog;
import dev.agentquota.internal.support.MessageText;
import dev.agentquota.limit.Limit;
import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.SharedEntry;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Caches the results of one quota's key settings source. No method blocks or invokes the source directly.
 *
 * <p>Calls wait for a key's first lookup and for the first one after a reload. Periodic refreshes run in the
 * background.
 */
final class KeySettingsCache {

    private static final int MIN_CACHE_SIZE = 100_000;
    private static final long WARNING_INTERVAL_MICROS = TimeUnit.SECONDS.toMicros(10);

    /** The collaborators shared by the caches of all quotas. */
    record Dependencies(
            QuotaStore store,
            TimeSource timeSource,
            SettingValueParser parser,
            KeyLookupExecutor lookupExecutor,
            KeyRefreshScheduler refreshScheduler,
            KeySettingsManager.Listener listener) {}

    final ReloadLog.Reader reloadReader = new ReloadLog.Reader();

    private final Quota quota;
    private final Dependencies dependencies;
    private final Cache<String, CachedKey> keys;
    private final Cache<Map<String, String>, KeySettings> internedSettings =
            Caffeine.newBuilder().weakValues().executor(Runnable::run).build();
    private final AtomicInteger generation = new AtomicInteger();
    private final AtomicLong nextWarningAt = new AtomicLong(Long.MIN_VALUE);
    private volatile KeyPolicyCompiler compiler;
    private volatile Optional<SharedEntry> storedBudgets = Optional.empty();

    KeySettingsCache(Quota quota, Dependencies dependencies) {
        this.quota = quota;
        this.dependencies = dependencies;
        this.compiler = new KeyPolicyCompiler(quota.getConfig());
        this.keys = Caffeine.newBuilder()
                .maximumSize(
                        Math.max(MIN_CACHE_SIZE, quota.getConfig().totalScope.getMaxKeys()))
                .executor(Runnable::run)
                // A cached plan may still reference the evicted key, and would miss later reloads.
                .<String, CachedKey>evictionListener(
                        (name, key, cause) -> Objects.requireNonNull(key).invalidate())
                .build();
    }

    KeySettingsSnapshot getSnapshot(QuotaConfig config, String name, @Nullable String callerTier) {
        if (compiler.config != config) {
            updateConfig(config);
        }
        CachedKey key = keys.get(name, CachedKey::new);
        CompletableFuture<Void> startedLookup =
                needsLookup(key) ? startLookup(key, Objects.requireNonNull(config.keySettings)) : null;
        CompletableFuture<Void> pendingLookup = startedLookup != null ? startedLookup : key.pendingLookup;
        KeySettings settings = key.settings;
        return new KeySettingsSnapshot(
                this,
                key,
                settings,
                settings == null ? null : getCompiler(config).getPolicy(name, callerTier, settings),
                pendingLookup);
    }

    Optional<KeyPolicy> findCachedPolicy(QuotaConfig config, String name, @Nullable String callerTier) {
        updateConfig(config);
        return Optional.ofNullable(keys.policy().getIfPresentQuietly(name))
                .map(key -> key.settings)
                .map(settings -> getCompiler(config).getPolicy(name, callerTier, settings));
    }

    /** The quota's config may have changed since the caller read {@code config}. */
    private KeyPolicyCompiler getCompiler(QuotaConfig config) {
        KeyPolicyCompiler current = compiler;
        return current.config == config ? current : current.withConfig(config);
    }

    private synchronized void updateConfig(QuotaConfig config) {
        if (compiler.config != config && quota.getConfig() == config) {
            if (!Objects.equals(compiler.config.keySettings, config.keySettings)) {
                invalidateAll();
            }
            compiler = compiler.withConfig(config);
        }
    }

    boolean needsLookup(CachedKey key) {
        return key.isRefreshDue || key.generation != generation.get();
    }

    /** Starts a lookup if one is still needed. Returns its future if calls must wait for it, otherwise null. */
    @SuppressWarnings("FutureReturnValueIgnored") // the last stage handles both outcomes
    private @Nullable CompletableFuture<Void> startLookup(CachedKey key, String source) {
        CompletableFuture<Void> completion = new CompletableFuture<>();
        boolean isAwaited;
        int lookupNumber;
        synchronized (key) {
            if (!needsLookup(key)) {
                return null;
            }
            int currentGeneration = generation.get();
            isAwaited = key.generation != currentGeneration || key.settings == null;
            lookupNumber = key.startLookup(currentGeneration, isAwaited ? completion : null);
        }
        dependencies.refreshScheduler.scheduleRefresh(key, lookupNumber);
        Runnable releaseWaiters = () -> {
            key.clearPendingLookup(completion);
            completion.complete(null);
        };
        Runnable cancelTimer = isAwaited && key.settings != null
                ? dependencies.timeSource.schedule(
                        dependencies.timeSource.nowMicros() + KeySettingsManager.LOOKUP_GRACE_MICROS, releaseWaiters)
                : () -> {};
        dependencies
                .lookupExecutor
                .startLookup(source, key.name)
                .thenAccept(rawSettings -> applyResult(key, lookupNumber, rawSettings))
                .whenComplete((_, error) -> {
                    if (error != null) {
                        logLookupFailure(source, key, Objects.requireNonNullElse(error.getCause(), error));
                    }
                    cancelTimer.run();
                    releaseWaiters.run();
                });
        return isAwaited ? completion : null;
    }

    private void applyResult(CachedKey key, int lookupNumber, Map<String, String> rawSettings) {
        KeySettings settings =
                internedSettings.get(rawSettings, uninterned -> new KeySettings(uninterned, dependencies.parser));
        if (trackNewBudgets(settings)) {
            publishTrackedBudgets();
            dependencies.listener.onReconfigured(quota);
        }
        if (key.completeLookup(lookupNumber, settings) && dependencies.listener.hasWaiters(quota, key.name)) {
            dependencies.listener.replanWaiters(quota);
        }
    }

    @SuppressWarnings("FutureReturnValueIgnored") // after a failure, the next node to look up such a key publishes them
    private void publishTrackedBudgets() {
        List<Limit> budgets = compiler.getTrackedBudgets();
        dependencies
                .store
                .getSharedEntryStore()
                .updateEntry(
                        quota.name,
                        TrackedBudgetLog.ENTRY_NAME,
                        storedBudgets,
                        stored -> Optional.of(TrackedBudgetLog.addBudgets(stored, budgets)));
    }

    /** Tracks the budgets that the source has returned on any node. */
    void applyStoredBudgets(SharedEntry entry) {
        if (storedBudgets.equals(Optional.of(entry))) {
            return;
        }
        storedBudgets = Optional.of(entry);
        boolean isChanged = false;
        for (String budget : TrackedBudgetLog.listBudgets(entry)) {
            try {
                isChanged |= trackNewBudgets(new KeySettings(Map.of("rate", budget), dependencies.parser));
            } catch (IllegalArgumentException e) {
                EngineLog.warn("Ignoring a stored budget of quota " + MessageText.quote(quota.name), e);
            }
        }
        if (isChanged) {
            dependencies.listener.onReconfigured(quota);
        }
    }

    void trackMoneySpend() {
        if (!compiler.tracksMoneySpend()) {
            synchronized (this) {
                compiler = compiler.withMoneySpendTracked(dependencies.parser);
            }
        }
    }

    private synchronized boolean trackNewBudgets(KeySettings settings) {
        KeyPolicyCompiler previous = compiler;
        compiler = previous.withTrackedBudgets(settings);
        return compiler != previous;
    }

    private void logLookupFailure(String source, CachedKey key, Throwable error) {
        long now = dependencies.timeSource.nowMicros();
        if (nextWarningAt.getAndUpdate(next -> now >= next ? now + WARNING_INTERVAL_MICROS : next) <= now) {
            EngineLog.warn(
                    "The key-settings " + MessageText.quote(source) + " of quota " + MessageText.quote(quota.name)
                            + " failed for "
                            + MessageText.quote(key.name)
                            + (key.settings == null ? ", whose calls are refused" : ", which keeps its last settings"),
                    error);
        }
    }

    /** The key is reloaded on its next use, or immediately if it has waiting calls. */
    void invalidateKey(String name) {
        CachedKey key = keys.policy().getIfPresentQuietly(name);
        if (key != null) {
            key.invalidate();
            QuotaConfig config = quota.getConfig();
            if (config.keySettings != null && dependencies.listener.hasWaiters(quota, name)) {
                getSnapshot(config, name, null);
            }
        }
    }

    void invalidateAll() {
        generation.incrementAndGet();
    }

    /** Releases the calls that are waiting for lookups. */
    void close() {
        keys.asMap().values().stream()
                .flatMap(key -> Stream.ofNullable(key.pendingLookup))
                .forEach(lookup -> lookup.complete(null));
    }
}

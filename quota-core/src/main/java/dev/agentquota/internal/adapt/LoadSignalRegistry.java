package dev.agentquota.internal.adapt;

import static java.util.Objects.requireNonNull;

import dev.agentquota.LoadSignal;
import dev.agentquota.TimeSource;
import dev.agentquota.internal.config.QuotaConfig;
import dev.agentquota.internal.support.EngineLog;
import dev.agentquota.internal.support.MessageText;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** The load signals that {@code shed.signal} can select. */
public final class LoadSignalRegistry {
    private final Map<String, LoadSignal> signals = new HashMap<>();

    public LoadSignalRegistry(Map<String, LoadSignal> customSignals, TimeSource timeSource) {
        signals.put("cpu", new CpuLoadSignal(timeSource));
        signals.putAll(customSignals);
    }

    public Set<String> getNames() {
        return Stream.concat(Stream.of(QuotaConfig.SheddingRule.USAGE_SIGNAL), signals.keySet().stream())
                .collect(Collectors.toSet());
    }

    double readLoad(String signalName) {
        try {
            return requireNonNull(signals.get(signalName)).load();
        } catch (RuntimeException | Error e) {
            EngineLog.warn("The load signal " + MessageText.quote(signalName) + " failed", e);
            return 0;
        }
    }
}

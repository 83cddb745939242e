package dev.agentquota.internal.export;

import dev.agentquota.TimeSource;
import dev.agentquota.internal.config.ImportMarker;
import dev.agentquota.internal.config.OverrideWriter;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.internal.config.QuotaCatalog;
import dev.agentquota.internal.support.MessageText;
import dev.agentquota.limit.Limit;
import dev.agentquota.store.QuotaStore;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.channels.Channels;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.StandardOpenOption;
import java.util.HashSet;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Stream;

/** Exports and imports the state of all quotas, in memory that does not grow with the number of keys or records. */
public record StateTransfer(QuotaCatalog catalog, QuotaStore store, OverrideWriter overrides, TimeSource timeSource) {
    private static final String OVERRIDE_TYPE = "override";

    public void exportState(OutputStream output) {
        if (catalog.isImportIncomplete()) {
            throw new IllegalStateException("Cannot export: " + ImportMarker.MESSAGE);
        }
        List<Quota> quotas = catalog.getNames().stream().map(catalog::getQuota).toList();
        try {
            ExportFormat.writeEntries(output, entryWriter -> {
                quotas.forEach(quota -> overrides
                        .getOverrides(quota)
                        .map(override -> encodeOverride(quota, override))
                        .forEach(entryWriter));
                store.exportEntries(
                        quotas.stream()
                                .map(quota -> quota.getConfig().totalScope)
                                .toList(),
                        entry -> entryWriter.accept(StateEntryCodec.encodeEntry(entry)));
            });
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    /** The input is validated as it is copied to a temporary file, which is then read for the store and for the overrides. */
    public synchronized void importState(InputStream input) {
        try (FileChannel copy = FileChannel.open(
                Files.createTempFile("agent-quota-import", ".jsonl"),
                StandardOpenOption.READ,
                StandardOpenOption.WRITE,
                StandardOpenOption.DELETE_ON_CLOSE)) {
            long overrideCount = copyValidEntries(input, Channels.newOutputStream(copy));
            ImportMarker marker = new ImportMarker(catalog, store.getSharedEntryStore());
            beginImport(marker);
            store.importEntries(
                    streamEntries(copy)
                            .filter(fields -> !isOverride(fields))
                            .map(StateEntryCodec::decodeEntry)
                            .iterator(),
                    quota -> catalog.getQuota(quota).getConfig().totalScope);
            Set<List<String>> restoredSettings = new HashSet<>();
            streamEntries(copy)
                    .filter(StateTransfer::isOverride)
                    .limit(overrideCount)
                    .forEach(fields -> overrides.restoreOverride(
                            getQuota(fields),
                            decodeOverride(fields),
                            restoredSettings.add(List.of(fields.getText("quota"), fields.getText("setting")))));
            marker.clearMarker();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    /** Leaves the store empty and marked. */
    private void beginImport(ImportMarker marker) {
        // On a store in standby, this loads the marker.
        store.startPersistence();
        boolean isRepeated = catalog.isImportIncomplete();
        store.prepareImport(isRepeated);
        marker.setMarker();
        if (!isRepeated) {
            try {
                // A call may have been admitted just before the marker was set.
                store.prepareImport(false);
            } catch (IllegalStateException e) {
                marker.clearMarker();
                throw e;
            }
        }
    }

    /** Returns the number of overrides. */
    private long copyValidEntries(InputStream input, OutputStream copy) throws IOException {
        ExportFormat.EntryReader reader = new ExportFormat.EntryReader(input);
        AtomicLong overrideCount = new AtomicLong();
        try {
            ExportFormat.writeEntries(
                    copy,
                    entryWriter -> Stream.generate(reader::readEntry)
                            .takeWhile(Objects::nonNull)
                            .forEach(fields -> {
                                Quota quota = getQuota(fields);
                                if (isOverride(fields)) {
                                    overrides.validateOverride(quota, decodeOverride(fields));
                                    overrideCount.incrementAndGet();
                                } else {
                                    var _ = StateEntryCodec.decodeEntry(fields);
                                }
                                entryWriter.accept(fields);
                            }));
        } catch (IllegalArgumentException e) {
            throw new IllegalArgumentException(
                    "Cannot import line " + reader.getLineNumber() + ": " + e.getMessage() + ". Nothing was changed",
                    e);
        }
        return overrideCount.get();
    }

    private static Stream<JsonFields> streamEntries(FileChannel file) throws IOException {
        return Stream.generate(new ExportFormat.EntryReader(Channels.newInputStream(file.position(0)))::readEntry)
                .takeWhile(Objects::nonNull);
    }

    private Quota getQuota(JsonFields fields) {
        Quota quota = catalog.findQuota(fields.getText("quota"));
        if (quota == null) {
            throw new IllegalArgumentException("there is no quota " + MessageText.quote(fields.getText("quota"))
                    + ". Define it before the import");
        }
        return quota;
    }

    private static boolean isOverride(JsonFields fields) {
        return fields.getText("type").equals(OVERRIDE_TYPE);
    }

    private JsonFields encodeOverride(Quota quota, OverrideWriter.OverrideValue override) {
        long expiresAt = override.expiresAt() - timeSource.wallClockLagMicros();
        return StateEntryCodec.createEntry(OVERRIDE_TYPE, quota.name)
                .put("setting", override.path())
                .put("value", override.text())
                .put("expiresAt", expiresAt > StateEntryCodec.MAX_TIME_MICROS ? null : expiresAt);
    }

    private OverrideWriter.OverrideValue decodeOverride(JsonFields fields) {
        return new OverrideWriter.OverrideValue(
                fields.getText("setting"),
                fields.getText("value"),
                fields.members().containsKey("expiresAt")
                        ? fields.getLong("expiresAt", 0, StateEntryCodec.MAX_TIME_MICROS)
                                + timeSource.wallClockLagMicros()
                        : Limit.FOREVER);
    }
}

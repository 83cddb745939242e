package dev.agentquota.store.file;

import dev.agentquota.store.IdempotencyEntry;
import dev.agentquota.store.LedgerTotal;
import dev.agentquota.store.usage.KeyState;
import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;

/**
 * Converts the credit ids and totals of format 1. Each page is replaced in one commit, so an interrupted migration
 * continues at the next start. Budgets need no step, because {@link KeyState} decodes both formats.
 */
final class FileMigration {
    private FileMigration() {}

    static void migrateRecords(RecordBuffer records) {
        migrateKind(
                records,
                RecordNames.FORMAT_1_CREDIT,
                page -> page.forEach(entry -> {
                    List<String> parts = RecordNames.parseTexts(entry.getKey());
                    FileLedger.putIdempotencyEntry(
                            records,
                            IdempotencyEntry.ofFormat1(
                                    parts.get(0), parts.get(1), new String(entry.getValue(), StandardCharsets.UTF_8)));
                }));
        migrateKind(
                records,
                RecordNames.FORMAT_1_TOTAL,
                page -> FileTotals.computeSums(
                                records,
                                page.stream()
                                        .flatMap(entry -> decodeTotals(entry.getKey(), entry.getValue()).stream())
                                        .toList())
                        .forEach(records::putRecord));
    }

    private static void migrateKind(
            RecordBuffer records, char kind, Consumer<List<Map.Entry<String, byte[]>>> converter) {
        RecordRange range = RecordRange.ofPrefix(RecordNames.of(kind));
        for (List<Map.Entry<String, byte[]>> page = records.readRange(range, FileCommitWriter.PAGE_SIZE);
                !page.isEmpty();
                page = records.readRange(range, FileCommitWriter.PAGE_SIZE)) {
            converter.accept(page);
            page.forEach(entry -> records.putRecord(entry.getKey(), null));
            records.commit();
        }
    }

    /** The parts are the quota, the day in decimal, the key, the agent and the model. */
    private static List<LedgerTotal> decodeTotals(String name, byte[] bytes) {
        List<String> parts = RecordNames.parseTexts(name);
        return RecordListCodec.decodeItems(
                bytes,
                in -> new LedgerTotal(
                        new LedgerTotal.Id(
                                parts.get(0),
                                Long.parseLong(parts.get(1)),
                                parts.get(2),
                                "",
                                parts.get(3),
                                parts.get(4),
                                "",
                                in.readUTF()),
                        BigDecimal.valueOf(in.readLong()).add(BigDecimal.valueOf(in.readLong(), 9)),
                        BigDecimal.ZERO));
    }
}

package dev.agentquota.sample.demo;

import dev.agentquota.Balance;
import dev.agentquota.QuotaSnapshot;
import dev.agentquota.Quotas;
import dev.agentquota.SpendBy;
import dev.agentquota.SpendRow;
import dev.agentquota.sample.Customers;
import java.time.LocalDate;
import java.time.ZoneOffset;
import java.util.Optional;
import java.util.stream.Stream;
import org.springframework.http.HttpStatus;
import org.springframework.http.MediaType;
import org.springframework.web.bind.annotation.DeleteMapping;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestMapping;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.server.ResponseStatusException;

/** Shows the agents' statistics, and starts and stops incidents. */
@RestController
@RequestMapping("/demo")
final class DemoController {
    private final Quotas quotas;
    private final AgentStatistics statistics;
    private final Customers customers;
    private final TrafficGenerator traffic;
    private final Optional<SimulatedProvider> provider;

    DemoController(
            Quotas quotas,
            AgentStatistics statistics,
            Customers customers,
            TrafficGenerator traffic,
            Optional<SimulatedProvider> provider) {
        this.quotas = quotas;
        this.statistics = statistics;
        this.customers = customers;
        this.traffic = traffic;
        this.provider = provider;
    }

    @GetMapping(path = "/table", produces = MediaType.TEXT_PLAIN_VALUE)
    String renderTable() {
        StringBuilder text = new StringBuilder(statistics.renderTable());
        text.append("borrowed %d model calls, yielded a GPU %d times\n"
                .formatted(quotas.stats("llm").borrowed(), quotas.stats("gpu").yielded()));
        text.append(renderBilling());
        provider.ifPresent(simulated -> text.append(simulated.formatSummary()).append('\n'));
        QuotaSnapshot llm = quotas.snapshot("llm");
        llm.overrides()
                .forEach(
                        override -> text.append("override: %s = %s\n".formatted(override.setting(), override.value())));
        llm.adaptations()
                .forEach(adaptation -> text.append("%s: %s at %.0f%% (%s)\n"
                        .formatted(
                                adaptation.kind(),
                                adaptation.target(),
                                adaptation.factor() * 100,
                                adaptation.cause())));
        statistics
                .getMessages()
                .forEach(line -> text.append("news: ").append(line).append('\n'));
        return text.toString();
    }

    private String renderBilling() {
        StringBuilder text =
                new StringBuilder("%-9s %-16s %9s %9s %9s\n".formatted("customer", "plan", "spent", "credit", "left"));
        for (Balance balance : customers.getBalances()) {
            text.append("%-9s %-16s %9.4f %9.4f %9.4f\n"
                    .formatted(
                            balance.key(), balance.budget(), balance.spent(), balance.credit(), balance.remaining()));
        }
        LocalDate today = LocalDate.now(ZoneOffset.UTC);
        for (SpendRow row : quotas.spendReport("budget", today, today, SpendBy.MODEL, SpendBy.TOOL)) {
            text.append("today's ledger: %.4f usd for %.0f requests to %s\n"
                    .formatted(
                            row.amount("usd"), row.amount("requests"), row.tool() != null ? row.tool() : row.model()));
        }
        return text.toString();
    }

    @PostMapping("/incidents/{name}")
    void startIncident(@PathVariable String name) {
        traffic.startIncident(parseIncident(name));
    }

    @DeleteMapping("/incidents/{name}")
    void stopIncident(@PathVariable String name) {
        traffic.stopIncident(parseIncident(name));
    }

    private static Incident parseIncident(String name) {
        return Stream.of(Incident.values())
                .filter(incident -> incident.getLabel().equalsIgnoreCase(name.replace('_', '-')))
                .findFirst()
                .orElseThrow(() -> new ResponseStatusException(
                        HttpStatus.NOT_FOUND,
                        "The incidents are "
                                + Stream.of(Incident.values())
                                        .map(Incident::getLabel)
                                        .toList()));
    }
}

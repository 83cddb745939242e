package dev.agentquota.sample.demo;

import java.util.HashMap;
import java.util.Map;
import org.apache.commons.logging.LogFactory;
import org.springframework.context.ApplicationContextInitializer;
import org.springframework.context.support.GenericApplicationContext;
import org.springframework.core.env.MapPropertySource;

/** Points the model client and the search client at simulated servers, unless they have been given a URL. */
final class SimulatedProviderInitializer implements ApplicationContextInitializer<GenericApplicationContext> {
    private static final String BASE_URL = "spring.ai.openai.base-url";
    private static final String SEARCH_URL = "search.url";

    @Override
    public void initialize(GenericApplicationContext context) {
        Map<String, Object> urls = new HashMap<>();
        if (!context.getEnvironment().containsProperty(BASE_URL)) {
            SimulatedProvider provider = new SimulatedProvider();
            context.registerBean(SimulatedProvider.class, provider::start);
            urls.put(BASE_URL, provider.getBaseUrl());
            LogFactory.getLog(SimulatedProvider.class).info("Simulated provider at " + provider.getBaseUrl());
        }
        if (!context.getEnvironment().containsProperty(SEARCH_URL)) {
            SimulatedSearchServer searchServer = new SimulatedSearchServer();
            context.registerBean(SimulatedSearchServer.class, searchServer::start);
            urls.put(SEARCH_URL, searchServer.getUrl());
        }
        context.getEnvironment().getPropertySources().addFirst(new MapPropertySource("simulatedServers", urls));
    }
}

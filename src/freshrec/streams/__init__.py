"""The engine's runtimes, embedded and scaled out, with their event logs and stores."""
